"""All that calls Ray Data and Ray Train, and the jobs that chain them."""
