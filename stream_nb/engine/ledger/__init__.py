"""What a partition remembers by id, and its clock."""
