"""Our paths beside their peers. Each module runs both in turn, checks that they agree, and prints the ratio."""
