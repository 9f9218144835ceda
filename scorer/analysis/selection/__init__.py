"""What `fastppl select` does: it chooses records by their scores, and copies them.

select.py takes these steps. criteria.py reads the bands. scores.py lays a run's scores out on disk, in the
order of its inputs, and metrics.py subtracts another run's. cutoffs.py turns the bands into values, choice.py
puts each record into its bucket, and writer.py writes the copies. result.py has what is returned.
"""
