"""An experiment's page. Every episode here is one step, so a run's curve is its rewards."""

import csv
import io
import re
from itertools import product

import pytest
from PIL import Image
from playwright.sync_api import expect

import tabq
from tests.dashboard.helpers import (
    EMPTY_VALUE,
    MARKUP,
    MINUS,
    get_button,
    get_colours,
    hover_at,
    make_terminal_transition,
)

T_FOR_THREE_RUNS = 4.302653


@pytest.fixture
def add_run(client, name):
    def add(suffix, reward, steps=20, **settings):
        client.create_agent(f"{name}:{suffix}", 2, **settings).learn(
            [make_terminal_transition(0, reward=reward)] * steps
        )

    return add


@pytest.fixture
def sweep(add_run, name):
    """Returns of 1, 2 and 3 at alpha 0.1, and of 10, 20 and 30 at alpha 0.5, where one run converged."""
    for alpha, unit in (0.1, 1), (0.5, 10):
        for seed in range(3):
            scores = {"mean_return": unit * (seed + 1), "run_steps": 20} | (
                {"converged_at": 12_000} if (unit, seed) == (10, 0) else {}
            )
            labels = {"experiment": name, "alpha": alpha, "seed": seed}
            add_run(f"{alpha}:{seed}", unit * (seed + 1), alpha=alpha, labels=labels, scores=scores)
    return f"/#/experiments?prefix={name}:"


def download_file(page, name):
    with page.expect_download() as started:
        get_button(page, name).click()
    return started.value.path().read_bytes()


def download_csv(page, name):
    return list(csv.DictReader(io.StringIO(download_file(page, name).decode(), newline="")))


def get_group_rows(page):
    return page.locator(".groups tbody tr")


def test_groups_have_a_mean_curve_and_a_sortable_row(page, sweep, name):
    page.goto("/#/experiments")
    page.get_by_role("link", name=name).click()
    expect(page.locator(".chip")).to_have_text(["alpha 0.1", "alpha 0.5"])
    expect(hover_at(page.locator(".chart"), 0.5)).to_have_text(["2", "20"])
    heads = ["Show", "alpha", "Runs", "mean_return", "converged_at", "Return at the end", "Steps"]
    expect(page.locator(".groups thead th")).to_have_text(heads)
    expect(get_group_rows(page).first.locator("td")).to_have_text(
        ["", "0.1", "3 runs", "2 ± 2.5", EMPTY_VALUE, "2 ± 2.5", "20"]
    )
    expect(get_group_rows(page).last).to_contain_text("12,000 in 1 run")

    before = get_colours(page.locator(".chip"))
    get_button(page, "mean_return").click()
    get_button(page, "Remove alpha 0.1").click()
    get_group_rows(page).first.get_by_role("button", name="3 runs").click()
    page.reload()
    expect(page.locator(".groups td.parameter")).to_have_text(["0.5", "0.1"])
    assert get_colours(page.locator(".chip")) == before[1:]
    page.get_by_role("link", name=f"{name}:0.5:2").click()
    page.get_by_role("link", name="Its experiment").click()

    switches = page.get_by_role("group", name="Group by")
    get_button(switches, "alpha").click()
    expect(page.locator(".chip")).to_have_text(["All runs"])
    get_button(switches, "seed").click()
    expect(hover_at(page.locator(".chart"), 0.5)).to_have_text(["5.5", "11", "16.5"])


def test_an_experiment_downloads_as_csv_and_as_an_image(page, sweep, name):
    page.goto(sweep)
    margin = T_FOR_THREE_RUNS * 10 / 3**0.5
    group = download_csv(page, "Groups CSV")[1]
    assert (group["alpha"], group["runs"], group["mean_return"], group["converged_at_low"]) == ("0.5", "3", "20", "")
    assert float(group["mean_return_high"]) == pytest.approx(20 + margin)
    run = download_csv(page, "Runs CSV")[-1]
    assert (run["id"], run["seed"], run["mean_return"], run["steps"]) == (f"{name}:0.5:2", "2", "30", "20")
    for band, low in {"95% interval": 20 - margin, "Standard deviation": 10, "Least to most": 10}.items():
        page.get_by_label("Band").select_option(band)
        point = download_csv(page, "Curves CSV")[-1]
        assert [float(point[column]) for column in ("steps", "mean", "low")] == pytest.approx([20, 20, low])

    image = Image.open(io.BytesIO(download_file(page, "Image"))).convert("RGB")
    chart = image.crop((0, 80, image.width, 540))
    assert {(0x14, 0xB8, 0xA6), (0xF9, 0x73, 0x62)} <= {colour for _, colour in chart.getcolors(2**24)}


def test_the_interval_of_many_runs_follows_students_t(page, add_run, name):
    for seed in range(11):  # the standard error of 0 to 10 is 1
        add_run(seed, seed, steps=1)
    page.goto(f"/#/experiments?prefix={name}:")
    [group] = download_csv(page, "Groups CSV")
    assert float(group["return_at_the_end_high"]) == pytest.approx(5 + 2.228139, abs=1e-4)


def test_unlabelled_runs_are_grouped_by_their_settings_and_count_up_to_their_last_step(page, add_run, name):
    add_run("a", 1, steps=10, gamma=0.9)
    add_run("b", 3, steps=20, gamma=0.9)
    add_run("c", 8, steps=90, gamma=0.9)
    add_run("d", -4, steps=40, gamma=0.5)
    page.goto(f"/#/experiments?prefix={name}:&smoothing=None")
    expect(page.locator(".chip")).to_have_text(["gamma 0.5", "gamma 0.9"])
    for fraction, values in {0.1: "4", 0.4: "5.5", 0.9: EMPTY_VALUE}.items():
        expect(hover_at(page.locator(".chart"), fraction)).to_have_text([f"{MINUS}4", values])


def test_labels_stay_text_on_the_page_and_in_a_spreadsheet(page, add_run, name):
    texts = [MARKUP, "=1+1", 'a, "b"']
    for index, text in enumerate(texts):
        add_run(index, -1, labels={"note": text})
    page.goto(f"/#/experiments?prefix={name}:")
    get_button(page, "Remove note =1+1").click()
    page.reload()
    expect(page.locator(".chip")).to_have_text([f"note {MARKUP}", 'note a, "b"'])
    runs = download_csv(page, "Runs CSV")
    assert [run["note"] for run in runs] == [MARKUP, "'=1+1", 'a, "b"']
    assert runs[0]["return_at_the_end"] == "-1"


def test_an_agent_of_a_newer_format_breaks_no_page(page, add_run, name, store):
    add_run("new", 1)
    add_run("old", 1)
    store.client.hset(f"tabq:{{{name}:new}}:agent", "format", 99)
    page.goto(f"/#/experiments?prefix={name}:")
    expect(page.get_by_text(re.compile("^1 run in 1 group.* 1 agent could not be read"))).to_be_visible()
    page.get_by_role("link", name="List the agents").click()
    expect(page.locator(".agents tbody tr").first).to_contain_text("needs a newer tabq")
    expect(page.locator(".chip")).to_have_text([f"{name}:old"])
    store.client.hset(f"tabq:{{{name}:new}}:agent", "format", 2)


def test_a_thousand_agents_take_one_request(page, client, http, name):
    for index in range(1000):
        assert http(
            "PUT", f"/v1/agents/{name}:{index}", {"actions": 2, "labels": {"size": index // 50, "seed": index % 50}}
        ).ok
    client.calls(
        [
            {"agent": f"{name}:{index}", "transitions": {"transitions": [make_terminal_transition(0)] * 8}}
            for index in range(1000)
        ]
    )
    request_urls = []
    page.on("request", lambda request: "/v1/" in request.url and request_urls.append(request.url))
    page.goto(f"/#/experiments?prefix={name}:")
    expect(page.get_by_text(re.compile("^1,000 runs in 20 groups"))).to_be_visible()
    assert len(set(request_urls)) == 1
    expect(page.get_by_text("12 of 20 groups drawn")).to_be_visible()


def test_unlabelled_runs_are_grouped_by_id_prefix(page, add_run, name):
    for suffix in "a:seed-0", "a:seed-1", "b:0", "b:1", "c-seed0", "c-seed1":
        add_run(suffix, "abc".index(suffix[0]))
    page.goto(f"/#/experiments?prefix={name}:")
    expect(page.locator(".chip")).to_have_text([f"prefix {name}:{letter}" for letter in "abc"])
    expect(hover_at(page.locator(".chart"), 0.5)).to_have_text(["0", "1", "2"])


def test_an_experiment_excludes_another_that_shares_its_prefix(page, add_run, name):
    add_run("seed-0", 1, labels={"experiment": name})
    add_run("v2:seed-0", 5, labels={"experiment": f"{name}:v2"})
    page.goto(f"/#/experiments?prefix={name}:")
    expect(hover_at(page.locator(".chart"), 0.5)).to_have_text(["1"])
    page.get_by_role("link", name=f"{name}:v2").click()
    expect(page.get_by_role("heading", name=f"{name}:v2")).to_be_visible()
    expect(hover_at(page.locator(".chart"), 0.5)).to_have_text(["5"])


def test_a_curve_ends_at_its_level_with_all_its_runs(page, client, name):
    """The last interval has 16 steps. In it, one run ends an episode with return 0, and the other ends none."""
    for seed, terminated in enumerate([True, False]):
        tail = [
            make_terminal_transition(0, reward=0, next_state=0, terminated=terminated and step == 15)
            for step in range(16)
        ]
        client.create_agent(f"{name}:{seed}", 2).learn([make_terminal_transition(0)] * 9984 + tail)
    page.goto(f"/#/experiments?prefix={name}:&smoothing=None")
    point = download_csv(page, "Curves CSV")[-1]
    assert (point["steps"], point["runs"]) == ("10000", "2")
    assert float(point["mean"]) == pytest.approx((192 / 193 + 1) / 2)


def test_sorting_survives_a_change_of_measure(page, sweep):
    page.goto(sweep)
    get_button(page, "Return at the end").click()
    page.get_by_label("Measure").select_option("Reward per step")
    expect(page.locator("[aria-sort=descending]")).to_have_text("Reward per step at the end")
    expect(page.locator(".groups td.parameter")).to_have_text(["0.5", "0.1"])


def test_a_varied_schedule_is_described_in_words(page, client, name):
    schedule = {"kind": "linear", "start": 1, "end": 0.1, "over": 50, "per": "step"}
    tabq.sweep(
        tabq.envs.GridWorld, {"epsilon": [0.2, schedule]}, seeds=1, steps=200, n_jobs=1, client=client, name=name
    )
    page.goto(f"/#/experiments?prefix={name}:")
    expect(page.locator(".chip")).to_have_text(["epsilon 0.2", "epsilon 1 → 0.1, over 50 steps"])


def test_a_game_is_grouped_by_its_environment_and_player_keys_but_not_by_drawn_settings(page, add_run, name):
    for index, (price_count, gamma, player, seed) in enumerate(product((6, 12), (0, 0.9), range(2), range(2))):
        labels = {"experiment": name, "seed": seed, "setup": f"digest-{price_count}", "price_count": price_count}
        labels |= {"player_1.gamma": gamma, "player": f"player_{player}"}
        drawn = {"gamma": gamma, "alpha": (index + 1) / 20} if player else {}
        add_run(index, 1, labels=labels, **drawn)
    page.goto(f"/#/experiments?prefix={name}:")
    expect(page.get_by_text("16 runs in 8 groups")).to_be_visible()
    expect(page.locator("[data-by][aria-pressed=true]")).to_have_text(["price_count", "player_1.gamma", "player"])
    for parameter in "price_count", "player":
        page.locator(f"[data-by='{parameter}']").click()
    expect(page.locator(".groups td.parameter")).to_have_text(["0", "0.9"])


def test_fitted_bins_do_not_split_replicates(page, client, name):
    for seed in 1, 2:
        agent = client.create_agent(f"{name}:seed-{seed}", 2, bins="auto")
        agent.learn([make_terminal_transition(seed * step / 7, reward=step) for step in range(300)])
        assert agent.info().fitted_bins
    page.goto(f"/#/experiments?prefix={name}:")
    expect(page.get_by_text("2 runs in 1 group")).to_be_visible()
