import numpy as np

from tests.support.pictures import find_issues


def test_the_flag_rate_follows_the_fault_rate(images):
    fashion, digits = images["fashion_train"], images["mnist"][::10]
    assert np.mean(find_issues(fashion[:1000]).issue != "") <= 0.005
    issues = find_issues(np.concatenate([fashion[:900], digits, 0 * digits[:30]])).issue
    assert np.mean(issues[:900] != "") <= 0.015
    assert np.mean(issues[900:1000] == "foreign") >= 0.9
    assert set(issues[1000:]) == {"blank"}
    classes = np.repeat([0, 1], [900, 100])
    labeled_issues = find_issues(np.concatenate([fashion[:900], digits]), classes).issue
    assert np.mean(labeled_issues[900:] != "") <= 0.05
