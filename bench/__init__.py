"""`make bench`: worktreed beside plain git, as ratios within one run."""
