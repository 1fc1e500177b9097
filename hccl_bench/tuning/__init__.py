"""`tune` finds the settings under which a step's collectives are fastest."""
