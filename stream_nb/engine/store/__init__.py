"""The state store: the events that one partition remembers, by id.

Events are appended to two logs, one for those that wait and one for those that have been labelled.
An index finds an id's latest record. The newest pages of a log are in memory and the rest on a
disk, which the driver provides.
"""
