"""Launch files for `ray up`: writing, reading and checking them."""
