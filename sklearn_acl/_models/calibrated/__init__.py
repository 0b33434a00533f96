"""`CalibratedClassifierCV`, around any other kind of model."""
