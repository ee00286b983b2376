"""Turns what earlier format versions stored into today's."""
