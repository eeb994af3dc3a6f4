"""The parts of `shardfit send`, whose body is in commands/send.py.

table_settings.py  The settings of a new stream, from the table that it will learn.
sources.py         Files and pipes as blocks of examples.
exchange.py        Sending the blocks from one thread while another takes the answers.
loss_table.py      The running table of average losses.
"""
