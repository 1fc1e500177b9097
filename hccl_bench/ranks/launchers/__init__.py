"""Recognising the launcher or hostfile that started a process, and finding the lead's address."""
