"""The search for bad hosts. It only asks for measurements, so it runs alike on real ranks and in a simulation.

`screening` runs the stages, and is the place to start reading. `probes` defines what it may ask for, and `examination`
measures that on a job's ranks. A stage that measures links goes through these modules in turn:

- `first_rounds` pairs all ports, by the schedules of `pairings`.
- `link_table` holds the times, and joins the ports that have fast links into components.
- `link_search` measures the links that `bridges` chooses, until no more components can be joined.
- `blame` makes findings of the components that are left, and `fabric` describes racks and the loss under load.

A rail is the devices with the same position in each host. A link ran alone if no other link of ours shared its path.
"""
