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
{% for path, name in [("/", "Overview"), ("/requests", "Cases"), ("/letters", "Letters"),
  ("/sites", "Sites"), ("/model", "Model")] %}
<a href="{{ path }}"{% if name == section | default("") %} aria-current="page"{% endif %}>
{{- name }}</a>
{% endfor %}
</nav>
<form class="user" method="post" action="/sign-out">
<input type="hidden" name="form_token" value="{{ form_token }}">
<span><b>{{ who.name }}</b>
<span>{{ "Officer of " ~ who.client if who.client else who.role | capitalize }}
{{- ", " ~ organisation if organisation }}</span></span>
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

{% macro engineer(text) %}
{% if text %}
<details class="engineer"><summary>For your engineer</summary>
{% for said, command in text | with_commands(reach) %}
<p>{{ said }}{% if command %}<code class="command">{{ command }}</code>{% endif %}</p>
{% endfor %}
{% if ": fedforget " in text %}
<p>{{ "Run it on the server's machine." if "--state" in reach
  else "Run it in the folder of your kit." }}</p>
{% endif %}
</details>
{% endif %}
{% endmacro %}

{% macro note(tone, text, technical="") %}
{% if text %}
<div class="note {{ tone }}"><p>{{ text }}</p>{{ engineer(technical) }}</div>
{% endif %}
{% endmacro %}

{% macro refusal(text, tone="bad") %}
{% if text %}
{% set plain, technical = text | plainly %}
<div class="note {{ tone }}" role="alert"><p>{{ plain }}</p>{{ engineer(technical) }}</div>
{% endif %}
{% endmacro %}

{% macro job_name(job) %}
{{- {"train": "Training", "retrain": "Retraining", "undo": "Taking back", "audit": "Comparison",
  "purge": "Deleting earlier versions", "write-off": "Write-off",
  "follow": "Checking the categories", "lookup": "Asking the sites"}.get(job.kind, "Removal") -}}
{% endmacro %}

{% macro job_note(job) %}
{% if job %}
<div class="note {{ (job | status)[0] }}">
<p><b>{{ job_name(job) }}: {{ (job | status)[1] | lower }}.</b>
{{ "Nothing was changed." if job.status == "failed" }}</p>
{{ engineer(job.error or job.get("warning") or job.get("progress")) }}
</div>
{% endif %}
{% endmacro %}

{% macro intake_buttons() %}
{% if who.role != "auditor" %}
<a class="button" href="/lookup">Request for access</a>
<a class="button" href="/import">Upload a sheet</a>
<a class="button primary" href="/new">New case</a>
{% endif %}
{% endmacro %}

{% macro link(case) %}<a href="/requests/{{ case.id }}">{{ case.reference or case.id }}</a>
{%- endmacro %}

{% macro links(ids, named=true) %}
{% for id in ids %}{{ link({"id": id, "reference": named and case.references.get(id)}) }}
{{- ", " if not loop.last }}{% endfor %}
{%- endmacro %}

{% macro options(pairs, chosen) %}
{% for value, name in pairs %}
<option value="{{ value }}"{{ " selected" if value == chosen }}>{{ name }}</option>
{% endfor %}
{% endmacro %}

{% macro site_options(federation, nowhere, chosen) %}
{{ options([("", nowhere)], chosen) }}
{% for site in federation.clients %}{{ options([(site, site)], chosen) }}{% endfor %}
{% endmacro %}

{% macro deadline(case) %}
<span>{{ case.deadline | day }}
{% if case | time_left %}{{ badge(case | time_left) }}{% endif %}</span>
{% endmacro %}

{% macro case_table(cases, name) %}
<table class="rows" aria-label="{{ name }}">
<thead><tr><th>Case</th><th>About</th><th>Site</th><th>Received</th><th>Deadline</th>
<th>State</th></tr></thead>
<tbody>
{% for case in cases %}
<tr>
<th scope="row">{{ link(case) }}</th>
<td data-label="About"><span>{{ case | about }}
{% if case.lookup %}<small>asks for access</small>{% endif %}
{% if case.first_case %}<small>asked before</small>{% endif %}</span></td>
<td data-label="Site">{{ case.client or "All" }}</td>
<td data-label="Received">{{ case.received_at | day }}</td>
<td data-label="Deadline">{{ deadline(case) }}</td>
<td data-label="State"><span>{{ badge(case | standing) }}
{% if case.letter == "sent" %}<small>letter sent</small>{% endif %}</span></td>
</tr>
{% endfor %}
</tbody>
</table>
{% endmacro %}

{% macro short_list(found) %}
<ul class="plain-list">
{% for case in found.cases %}
<li>{{ link(case) }} <span class="quiet">{{ case | about }}</span> {{ badge(case | standing) }}</li>
{% endfor %}
{% if found.total > found.cases | length %}
<li>and {{ (found.total - found.cases | length) | number }} more</li>
{% endif %}
</ul>
{% endmacro %}
"""

PIECE = """{% import "pieces" as ui with context %}"""
PAGE = """{% extends "layout" %}""" + PIECE

_SIGN_IN = """
{% block title %}Sign in{% endblock %}
{% block main %}
<div class="panel narrow">
<h1>Sign in</h1>
<p class="quiet">Requests to be forgotten{{ " at " ~ organisation if organisation }}</p>
{{ ui.refusal(error) }}
<form method="post" action="/sign-in" enctype="multipart/form-data" class="fields">
{{ ui.carried(carried) }}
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
{{ ui.refusal(text) }}
<p><a class="button" href="{{ back }}">
{{- "Go to the overview" if back == "/" else "Go back" }}</a></p>
</div>
{% endblock %}
"""

TEMPLATES = {
    "layout": _LAYOUT,
    "pieces": _PIECES,
    "sign_in": PAGE + _SIGN_IN,
    "error": PAGE + _ERROR,
}
