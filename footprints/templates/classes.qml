{% extends "layer.qml" %}
{% block renderer %}
  <renderer-v2 type="categorizedSymbol" attr="coalesce(nullif(trim(&quot;{{ column.checked }}&quot;), ''), &quot;{{ column.predicted }}&quot;)">
    <categories>
      {% for name in colours %}
      <category value="{{ name }}" label="{{ name }}" symbol="{{ loop.index }}" render="true"/>
      {% endfor %}
      {# The empty value catches NULL, `unclear` and anything new; without it those roofs would vanish. #}
      <category value="" label="no class" symbol="0" render="true"/>
    </categories>
    <symbols>
{{ fill(0, none, 1, "#999999", 0.4) }}
      {% for colour in colours.values() %}
{{ fill(loop.index, colour) }}
      {% endfor %}
    </symbols>
  </renderer-v2>
{% endblock %}
