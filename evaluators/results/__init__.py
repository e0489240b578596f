"""From stored replies to scores, paired comparisons and findings."""
