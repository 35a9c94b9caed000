"""An entry point for the nursery, which runs a program with stdin as its controlling terminal."""

import os
import sys


def main():
    os.execvp("setsid", ["setsid", "--ctty", *sys.argv])
