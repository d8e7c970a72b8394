"""Launch files for `ray up`, submitting jobs and fetching files."""
