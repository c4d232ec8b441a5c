"""The lab's session, without a server."""

import pickle

from glassnet.lab.opening import update_settings
from glassnet.lab.session import Session


def test_train_one_epoch_completes_an_epoch_that_spans_many_time_slices(monkeypatch):
    monkeypatch.setattr("glassnet.lab.run._TIME_SLICE_SECONDS", 1e-4)
    session = Session()
    update_settings(session, hidden=[256, 256, 256], batch=1)
    session.train_one_epoch()
    assert session.run.current.epoch == 1


def test_timeline_size_and_operation_log_are_bounded():
    session = Session()
    update_settings(session, data="lecture")
    timeline_sizes = []
    for _ in range(20):
        for _ in range(150):
            session.train_epochs(3)
        timeline_sizes.append(len(pickle.dumps(session.run.timeline)))
    assert max(timeline_sizes[10:]) < 1.3 * max(timeline_sizes[:5])
    assert len(session.run.current.operations) == 2
