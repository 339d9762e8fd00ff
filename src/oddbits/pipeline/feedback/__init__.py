"""Learning from known outliers and accepted samples."""
