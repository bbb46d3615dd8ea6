"""What a sweep tries, which trials it stops, and what their scores say. Running them is for `pipeline`."""
