"""The letter's Jinja template. It is a module because a Flower bundle drops HTML files."""

TEMPLATE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Letter on case {{ case.reference or case.id }}</title>
<style>
body { font: 11pt/1.45 Georgia, "Times New Roman", serif; color: #111; background: #fff;
  max-width: 42rem; margin: 2.5rem auto; padding: 0 1.2rem; overflow-wrap: anywhere }
header, h1, h2, footer { font-family: system-ui, sans-serif }
header { display: flex; flex-wrap: wrap; gap: .5rem 2rem; justify-content: space-between;
  padding-bottom: .7rem; border-bottom: 2px solid #111; font-size: 10pt }
header b { font-size: 13pt } header p { margin: 0 }
h1 { font-size: 15pt; line-height: 1.25; margin: 1.5rem 0 .8rem }
h2 { font-size: 10.5pt; margin: 1rem 0 .15rem; break-after: avoid }
p { margin: .35rem 0 } a { color: #0b4f8a }
footer { margin-top: 1.5rem; border-top: 1px solid #888; font-size: 9pt; break-inside: avoid }
code { font-size: 8.5pt } .contact { white-space: pre-line; break-inside: avoid }
@page { margin: 18mm }
@media print { body { margin: 0; max-width: none; padding: 0 } a { color: inherit } }
</style>
</head>
<body>
<header>
<p><b>{{ sender }}</b></p>
<p>{{ today }}<br>
{% if case.reference %}Reference: {{ case.reference }}<br>{% endif %}
Case: {{ case.id }}</p>
</header>
<main>
<h1>{{ text.title }}</h1>
{% for heading, paragraphs in text.sections.items() %}
<h2>{{ heading }}</h2>
{% for paragraph in paragraphs %}<p>{{ paragraph }}</p>{% endfor %}
{% endfor %}
<h2>Questions</h2>
<p>If you have a question, or if anything here is wrong,
{{ "contact us" if contact else "reply to whoever sent you this letter" }}, and quote
{{ case.reference or case.id }}.</p>
<p class="contact">{{ sender }}{% if contact %}<br>{{ contact }}{% endif %}</p>
</main>
{% if receipt %}
<footer>
<h2>How to verify this letter</h2>
<p>The file of this letter contains a digitally signed
<a download="receipt.json" href="data:application/json;base64,{{ receipt }}">receipt</a> and our
<a download="receipts.pub" href="data:application/x-pem-file;base64,{{ key }}">public key</a>.
If you have it only on paper, ask us for the file. You, or someone you trust, can check the receipt
without contacting us, with the free program fedforget:</p>
<p><code>fedforget verify receipt.json --public-key receipts.pub
{%- if has_proof %} --subject YOUR-IDENTIFIER{% endif %}</code></p>
<p>That shows what we signed{{ ", and that it is about your identifier" if has_proof }}. It cannot
look inside our systems. To be sure that the key is ours, compare its fingerprint with one that you
have from us by another way.</p>
<p>Key: <code>{{ fingerprint }}</code><br>Receipt: <code>{{ head }}</code></p>
</footer>
{% endif %}
</body>
</html>
"""
