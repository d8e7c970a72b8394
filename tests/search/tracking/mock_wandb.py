"""As much of a W&B server as the real client needs to log a run, on loopback."""

import gzip
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        body = json.loads(gzip.decompress(content) if self.headers["Content-Encoding"] else content)
        if self.path != "/graphql" and self.server.runs[self.path.split("/")[-2]].pop("refuse", False):
            self.send_error(403)
            return
        answer = {"data": self.query(body)} if self.path == "/graphql" else self.stream(body)
        content = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def query(self, body):
        query, given, runs = body["query"], body.get("variables") or {}, self.server.runs
        project = {"id": "p", "name": given.get("project"), "entity": {"id": "e", "name": "lab"}}
        if "upsertBucket" in query:
            run = runs.setdefault(given["name"], {"history": [], "summary": {}})
            run |= {name: value for name, value in given.items() if value is not None}
            return {"upsertBucket": {"bucket": {"id": "b", "name": given["name"], "project": project}}}
        if "RunResumeStatus" in query:
            return {"model": project | {"bucket": (run := runs.get(given["name"])) and so_far(run)}}
        if "createRunFiles" in query:
            return {"createRunFiles": {"runID": "b", "uploadHeaders": [], "files": []}}
        return {
            "viewer": {"id": "u", "entity": "lab", "username": "me", "flags": "{}", "teams": {"edges": []}}
        }

    def stream(self, body):
        run, files = self.server.runs[self.path.split("/")[-2]], body.get("files", {})
        run["history"] += map(json.loads, files.get("wandb-history.jsonl", {}).get("content", ()))
        for line in files.get("wandb-summary.json", {}).get("content", ()):
            run["summary"] = json.loads(line)
        if body.get("complete"):
            run["exit_code"] = body["exitcode"]
        return {}

    def log_message(self, *_):
        pass


def so_far(run):
    return {
        "id": "b",
        "name": run["name"],
        "config": "{}",
        "wandbConfig": '{"t": {}}',
        "summaryMetrics": json.dumps(run["summary"]),
        "historyLineCount": len(run["history"]),
        "historyTail": json.dumps([json.dumps(row) for row in run["history"][-1:]]),
        "eventsLineCount": 0,
        "eventsTail": "[]",
        "logLineCount": 0,
    }


@contextmanager
def wandb_server():
    """Gives its address, and its runs by their ids."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.runs = {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.runs
        finally:
            server.shutdown()
