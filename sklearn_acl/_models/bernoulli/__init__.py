"""`BernoulliNB`, whose logits are linear in features that are on or off."""
