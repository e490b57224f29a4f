"""Open an output in QGIS as an analyst would. Run by Debian's Python, which has QGIS.

Prints the layer's properties as JSON, leaves an edit unsaved, waits for a line on standard input,
then saves.
"""

import json
import sys

from qgis.core import (
    QgsApplication,
    QgsExpression,
    QgsExpressionContext,
    QgsExpressionContextUtils,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QSize
from qgis.PyQt.QtXml import QDomDocument


def sample_rendered_colours(layer):
    settings = QgsMapSettings()
    settings.setLayers([layer])
    settings.setOutputSize(QSize(900, 900))
    settings.setExtent(layer.extent())
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    image, colours = job.renderedImage(), {}
    for feature in layer.getFeatures():
        point = settings.mapToPixel().transform(feature.geometry().pointOnSurface().asPoint())
        colours[feature["building"]] = image.pixelColor(int(point.x()), int(point.y())).name()
    return colours


def main(path, name):
    layer = QgsVectorLayer(f"{path}|layername={name}", "roofs", "ogr")
    fields, checked_index = layer.fields(), layer.fields().indexOf("roof_checked")
    context = QgsExpressionContext(QgsExpressionContextUtils.globalProjectLayerScopes(layer))
    context.setFeature(layer.getFeature(1))
    widget = layer.editorWidgetSetup(checked_index)
    _, ids, names, *_ = layer.listStylesInDatabase()
    properties = {
        "categories": [category.value() for category in layer.renderer().categories()],
        "colours": sample_rendered_colours(layer),
        "widget": widget.type(),
        "table": [column.name for column in layer.attributeTableConfig().columns() if column.name],
        "choices": [value for entry in widget.config()["map"] for value in entry.values()],
        "read_only": [f.name() for n, f in enumerate(fields) if layer.editFormConfig().readOnly(n)],
        "map_tip": QgsExpression.replaceExpressionText(layer.mapTipTemplate(), context),
    }
    review = QDomDocument()
    review.setContent(layer.getStyleFromDatabase(ids[names.index("roofcl review")])[0])
    layer.importNamedStyle(review)
    properties["review_rules"] = [rule.label() for rule in layer.renderer().rootRule().children()]

    layer.startEditing()
    layer.changeAttributeValue(1, checked_index, "saved before")
    layer.commitChanges(False)
    layer.changeAttributeValue(2, checked_index, "saved after")
    print(json.dumps(properties), flush=True)
    sys.stdin.readline()
    print(json.dumps(layer.commitChanges()), flush=True)


if __name__ == "__main__":
    application = QgsApplication([], False)
    application.initQgis()
    main(*sys.argv[1:])
    application.exitQgis()
