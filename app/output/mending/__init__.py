"""The stages that mend what has one meaning. A false alarm is worse than a miss."""
