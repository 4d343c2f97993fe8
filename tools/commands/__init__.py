"""The commands of `npu`. Each imports the compiler only when it runs, so that `--help` is instant."""
