"""What production code imports to follow a plan. It needs neither pytest nor a GPU."""
