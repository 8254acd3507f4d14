"""Random transformer blocks in random spellings, for the tests in Properties/."""
