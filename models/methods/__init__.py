"""The methods: their declarations, heads and loss terms."""
