"""The `shardfit` command, and the launchers of a cluster.

main.py         The entry point, which prints an error as one line.
app.py          The list of commands.
commands/       Each command's flags and body.
flags.py        The flags that several commands share. read_flags.py has those for reading files, and
                service_flags.py those for listening on a port.
model_files.py  Finding the model that a MODEL argument names.
output.py       Printing tables, metrics and outcomes, and checking --out.
sending/        The parts of `shardfit send`.
launchers/      Running the three services as child processes, or on Ray, and training without them.
"""
