"""The frame of every page, the pieces that pages share, and the pages before signing in."""

_LAYOUT = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{% block title %}{% endblock %} · fedforget</title>
<link rel="icon" href="/icon.svg">
<link rel="stylesheet" href="/console.css">
<script src="/console.js" defer></script>
</head>
<body>
<a class="skip" href="#main">Skip to the content</a>
<header class="top"><div>
<a class="brand" href="/"><img src="/icon.svg" alt="" width="26" height="26">fedforget</a>
{% if who %}
<nav aria-label="Main">
{% for path, name in [("/", "Overview"), ("/requests", "Requests"), ("/sites", "Sites"),
  ("/model", "Model")] %}
<a href="{{ path }}"{% if name == section | default("") %} aria-current="page"{% endif %}>
{{- name }}</a>
{% endfor %}
</nav>
<form class="user" method="post" action="/sign-out">
<input type="hidden" name="form_token" value="{{ form_token }}">
<span><b>{{ who.name }}</b>
{{ "Officer of " ~ who.client if who.client else who.role | capitalize }}
{{- ", " ~ organisation if organisation }}</span>
<button>Sign out</button>
</form>
{% endif %}
</div></header>
<main id="main" tabindex="-1">
<p id="offline" class="note warn" role="status" hidden>The server does not answer, so this page may
be out of date.</p>
{% block main %}{% endblock %}
</main>
<p id="announcer" class="unseen" role="status"></p>
</body>
</html>
"""

_PIECES = """\
{% macro badge(pair) %}<span class="badge {{ pair[0] }}">{{ pair[1] }}</span>{% endmacro %}

{% macro token() %}<input type="hidden" name="form_token" value="{{ form_token }}">{% endmacro %}

{% macro carried(given) %}
{% for name, value in given.items() %}
<input type="hidden" name="{{ name }}" value="{{ value }}">
{% endfor %}
{% endmacro %}

{% macro message(text) %}
{% for said, command in text | plainly %}
<p>{{ said }}{% if command %}<code class="command">{{ command }}</code>{% endif %}</p>
{% endfor %}
{% endmacro %}

{% macro note(tone, text, alert=false) %}
{% if text %}
<div class="note {{ tone }}"{% if alert %} role="alert"{% endif %}>{{ message(text) }}</div>
{% endif %}
{% endmacro %}

{% macro job_name(job) %}
{{- {"train": "Training", "retrain": "Retraining", "undo": "Undo", "audit": "Comparison",
  "purge": "Deleting earlier versions", "write-off": "Write-off"}.get(job.kind, "Removal") -}}
{% endmacro %}

{% macro job_note(job) %}
{% if job %}
<div class="note {{ (job | job_standing)[0] }}">
<p><b>{{ job_name(job) }}: {{ (job | job_standing)[1] | lower }}.</b>
{{ job.get("progress") or "" if job.status == "running" }}</p>
{{ message(job.error or job.get("warning", "")) }}
</div>
{% endif %}
{% endmacro %}

{% macro intake_buttons() %}
{% if who.role != "auditor" %}
<a class="button" href="/import">Upload a sheet</a>
<a class="button primary" href="/new">New request</a>
{% endif %}
{% endmacro %}

{% macro options(pairs, chosen) %}
{% for value, name in pairs %}
<option value="{{ value }}"{{ " selected" if value == chosen }}>{{ name }}</option>
{% endfor %}
{% endmacro %}

{% macro site_options(federation, nowhere, chosen) %}
{{ options([("", nowhere)], chosen) }}
{% for site in federation.clients %}{{ options([(site, site)], chosen) }}{% endfor %}
{% endmacro %}

{% macro request_table(requests, name) %}
<table class="rows" aria-label="{{ name }}">
<thead><tr><th>Request</th><th>To forget</th><th>Site</th><th>Received</th><th>Deadline</th>
<th>Status</th></tr></thead>
<tbody>
{% for r in requests %}
<tr>
<th scope="row"><a href="/requests/{{ r.id }}">{{ r.reference or r.id }}</a></th>
<td data-label="To forget">{{ r | about }}</td>
<td data-label="Site">{{ r.client or "All" }}</td>
<td data-label="Received">{{ r.received_at | day }}</td>
<td data-label="Deadline"><span>{{ r.deadline | day }}
{% if r | time_left %}{{ badge(r | time_left) }}{% endif %}</span></td>
<td data-label="Status">{{ badge(r | standing) }}</td>
</tr>
{% endfor %}
</tbody>
</table>
{% endmacro %}
"""

PAGE = """{% extends "layout" %}{% import "pieces" as ui with context %}"""

_SIGN_IN = """
{% block title %}Sign in{% endblock %}
{% block main %}
<div class="panel narrow">
<h1>Sign in</h1>
<p class="quiet">Requests to be forgotten{{ " at " ~ organisation if organisation }}</p>
{{ ui.note("bad", error, true) }}
<form method="post" action="/sign-in" enctype="multipart/form-data" class="fields">
<div><label for="profile">Your profile file</label>
<small id="profile-help">The operator gave it to you. Its name ends in .json.</small>
<input id="profile" type="file" name="profile" accept=".json" aria-describedby="profile-help"></div>
<div><label for="token">Or your token</label>
<input id="token" type="password" name="token" autocomplete="current-password"></div>
<div><button class="primary">Sign in</button></div>
</form>
</div>
{% endblock %}
"""

_ERROR = """
{% block title %}{{ title }}{% endblock %}
{% block main %}
<div class="panel narrow">
<h1>{{ title }}</h1>
{{ ui.note("bad", text, true) }}
<p><a class="button" href="/">Go to the overview</a></p>
</div>
{% endblock %}
"""

TEMPLATES = {
    "layout": _LAYOUT,
    "pieces": _PIECES,
    "sign_in": PAGE + _SIGN_IN,
    "error": PAGE + _ERROR,
}
