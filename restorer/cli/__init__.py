"""The commands: parse, call, print. Each imports its work when it runs, so that --help is quick."""
