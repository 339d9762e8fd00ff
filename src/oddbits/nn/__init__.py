"""The torch code that several models share: training, evaluation and common layers."""
