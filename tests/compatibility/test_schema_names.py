"""A program that looks up a schema of `rpc.discover` by its name still finds it."""


def test_every_released_schema_keeps_its_name_and_its_fields(box, release):
    daemon = release.start_daemon(box)
    released = box.connect().call("rpc.discover")["components"]["schemas"]
    daemon.terminate()
    daemon.wait()
    current = box.serve().call("rpc.discover")["components"]["schemas"]
    assert {"Furnished", "Entry", "Stage"} <= released.keys() <= current.keys()
    for name, schema in released.items():
        for part in ("properties", "enum"):
            assert set(schema.get(part, ())) <= set(current[name].get(part, ())), name
