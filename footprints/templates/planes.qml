{% extends "layer.qml" %}
{% block renderer %}
  <renderer-v2 type="categorizedSymbol" attr="coalesce(floor((azimuth + 22.5) % 360 / 45), 8)">
    <categories>
      {% for name in colours %}
      <category value="{{ loop.index0 }}" label="{{ name }}" symbol="{{ loop.index0 }}" render="true"/>
      {% endfor %}
    </categories>
    <symbols>
      {% for colour in colours.values() %}
{{ fill(loop.index0, colour, outline="#232323", width=0.15, fill_alpha="a0") }}
      {% endfor %}
    </symbols>
  </renderer-v2>
{% endblock %}
{% block fields %}
  <editable>
    {% for name in ["building_fid", "azimuth", "area", "solar_area"] %}
    <field name="{{ name }}" editable="0"/>
    {% endfor %}
  </editable>
{% endblock %}
