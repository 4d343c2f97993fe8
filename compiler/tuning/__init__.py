"""Chooses among the equivalent forms of a model's sites, with Qualcomm's compiler as the judge."""
