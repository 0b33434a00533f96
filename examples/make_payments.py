"""Print payments.csv, the made-up table that the demo and the manual read.

It has signals that a fraudster can fake and signals that they cannot, by design. So it
shows the steps, and is no evidence of how well anything works.
"""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
n = 4_000
fraud = (rng.random(n) < 0.1).astype(int)
payments = pd.DataFrame(
    {
        "payment_id": [f"p{number:04}" for number in range(n)],
        "date": pd.date_range("2025-01-01", periods=n, freq="h").date,
        # What the payer controls.
        "amount": rng.lognormal(4 + 0.5 * fraud, 0.8).round(2),
        "seconds_on_page": rng.lognormal(4 - 0.9 * fraud, 0.35).round(1),
        "n_items": 1 + rng.poisson(1 + 1.5 * fraud),
        "device_type": np.where(
            rng.random(n) < 0.03 + 0.4 * fraud, "emulator", "phone"
        ),
        # Empty unless the payer shares their location.
        "km_from_home": rng.lognormal(2.5 + 2.2 * fraud, 1.1).round(),
        # What the bank knows.
        "account_days": rng.lognormal(6.5 - 2.4 * fraud, 0.9).astype(int),
        "country": np.where(rng.random(n) < 0.1 + 0.4 * fraud, "abroad", "home"),
        "fraud": fraud,
    }
)
payments.loc[rng.random(n) < 0.2 - 0.15 * fraud, "km_from_home"] = np.nan
print(payments.to_csv(index=False, float_format="%g", lineterminator="\n"), end="")
