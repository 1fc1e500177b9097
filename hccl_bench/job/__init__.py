"""What every measuring command does: it joins the ranks, records the run, and writes its outputs."""
