"""The parts of the benchmark, by the names that `--only` takes."""

from bench import (
    background,
    client,
    crowd,
    fairness,
    fsmonitor,
    growth,
    guard,
    landing,
    lifecycle,
    listing,
    notices,
    precheck,
    provision,
    start_up,
    status,
    statusline,
    subscribe,
    subscribers,
    switch,
    verdict,
)

PARTS = {
    part.__name__.removeprefix("bench."): part.measure
    for part in (
        *(precheck, client, listing, status, verdict, crowd, fairness, background, growth),
        *(guard, subscribe, subscribers, provision, lifecycle, statusline, switch, landing),
        *(notices, start_up, fsmonitor),
    )
}
