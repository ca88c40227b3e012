"""What is wrong, and what to change. The doctor, the status page and the log all print these findings."""
