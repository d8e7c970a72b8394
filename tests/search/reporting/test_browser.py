"""The report in headless Chromium, cut off from the network."""

import html
import json
import re
import shutil
import subprocess

import pytest

from tests.search.reporting.hostile import NAMES

pytestmark = [pytest.mark.slow, pytest.mark.needs("chromium")]

WIDTHS = (360, 1400)
OFFLINE = [
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-first-run",
    "--no-pings",
    "--no-proxy-server",
]
# The report allows no script, so a page around it does the measuring.
MEASURE = """<script>
onload = () => {
  const shown = [...document.querySelectorAll("iframe")];
  const found = shown.map(({contentDocument: page, contentWindow: view}) => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    pictures: [...page.images].map(image => [image.naturalWidth, image.clientWidth]),
    tags: [...new Set([...page.querySelectorAll("*")].map(element => element.localName))],
    addresses: [...page.querySelectorAll("[src], [href]")].map(
      element => (element.getAttribute("src") ?? element.getAttribute("href")).slice(0, 40)),
    anchors: [...page.querySelectorAll("[id]")].map(element => "#" + element.id),
    fetched: view.performance.getEntriesByType("resource").map(entry => entry.name),
    text: page.body.innerText,
  }));
  document.querySelector("output").textContent = JSON.stringify(found);
};
</script><output></output>"""


def without_network():
    for prefix in (["unshare", "--net"], ["unshare", "--map-root-user", "--net"]):
        if shutil.which("unshare") and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return []


@pytest.fixture(scope="module")
def views(hostile_report, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    shutil.copy(hostile_report[1].path, folder)
    frames = "".join(f'<iframe src="report.html" width="{width}" height="800"></iframe>' for width in WIDTHS)
    (folder / "frames.html").write_text(MEASURE + frames)
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files", "--dump-dom"]
    command = [
        "chromium",
        *options,
        *OFFLINE,
        f"--user-data-dir={folder}/profile",
        (folder / "frames.html").as_uri(),
    ]
    done = subprocess.run([*without_network(), *command], capture_output=True, text=True, timeout=120)
    found = re.search("<output>(.+)</output>", done.stdout)
    assert found, done.stderr[-2000:]
    return dict(zip(WIDTHS, json.loads(html.unescape(found[1])), strict=True))


@pytest.mark.parametrize("width", WIDTHS)
def test_the_page_never_scrolls_sideways_and_its_pictures_are_readable(views, hostile_report, width):
    pictures = views[width]["pictures"]
    assert views[width]["overflow"] == 0
    assert len(pictures) == len(hostile_report[1].figures) / 2
    assert all(natural > shown > 270 for natural, shown in pictures)


def test_the_file_alone_is_enough_and_its_links_lead_somewhere(views):
    page = views[WIDTHS[0]]
    links = {address for address in page["addresses"] if not address.startswith("data:image/png")}
    assert page["fetched"] == []
    assert len(links) > 5
    assert links <= set(page["anchors"])


def test_hostile_names_are_shown_as_text(views):
    page = views[WIDTHS[1]]
    assert "script" not in page["tags"]
    assert all(text in page["text"] for text in [*NAMES[:2], "</pre><script>alert(2)</script>"])
