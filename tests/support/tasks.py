"""Chunk functions for the executors' tests, in a module that a child process imports quickly."""

import os


def get_process_id(worker, tile_ids):
    return os.getpid()


def invert_tile_ids(worker, tile_ids):
    return [1 / tile_id for tile_id in tile_ids.tolist()]


def exit_outside_process(process_id, worker, tile_ids):
    if os.getpid() != process_id:
        os._exit(1)
    return process_id
