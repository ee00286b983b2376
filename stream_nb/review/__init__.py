"""The review page: shows people the events that teach most, and turns their answers into labels.

A source, which is a log or a live group, keeps a `Queue` of cases up to date, and makes answers
durable. The `Desk` hands cases to reviewers, and `server` puts it on HTTP.
"""
