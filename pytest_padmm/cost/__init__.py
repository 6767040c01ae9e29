"""Count the work of a step (`trace`), and estimate its time from a GPU's rates (`price`)."""
