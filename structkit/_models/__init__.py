"""The estimators, and how they join a space to a regressor."""
