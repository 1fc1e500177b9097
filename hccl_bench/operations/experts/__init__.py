"""Mixture-of-experts traffic: tokens go to their experts, and come back."""
