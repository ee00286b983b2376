"""The engine that both drivers push records through. It has no sockets, files, threads or clock."""
