<!DOCTYPE qgis PUBLIC "http://mrcc.com/qgis.dtd" "SYSTEM">
<!-- The three findings have a dark casing, and all other buildings a hairline. HIMEC fills in the colours from colors.json. -->
<qgis version="3.22.0" styleCategories="Symbology|Fields|LayerConfiguration">
  <renderer-v2 type="categorizedSymbol" attr="if(attribute($currentfeature, 'review') = 'rejected', 'rejected', coalesce(finding, 'unregistered'))">
    <categories>
      <category value="unregistered" label="Unregistered" symbol="unregistered" render="true"/>
      <category value="extended" label="Extended (the added part)" symbol="extended" render="true"/>
      <category value="missing" label="Missing" symbol="missing" render="true"/>
      <category value="confirmed" label="Confirmed" symbol="confirmed" render="true"/>
      <category value="not_visible" label="Not visible" symbol="not_visible" render="true"/>
      <category value="rejected" label="Rejected in review" symbol="rejected" render="true"/>
    </categories>
    <symbols>
      <symbol name="unregistered" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="style" type="QString" value="no"/>
            <Option name="outline_color" type="QString" value="${casing},255"/>
            <Option name="outline_width" type="QString" value="0.95"/>
          </Option>
        </layer>
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="color" type="QString" value="${unregistered},25"/>
            <Option name="outline_color" type="QString" value="${unregistered},255"/>
            <Option name="outline_width" type="QString" value="0.5"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="extended" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="style" type="QString" value="no"/>
            <Option name="outline_color" type="QString" value="${casing},255"/>
            <Option name="outline_width" type="QString" value="0.95"/>
          </Option>
        </layer>
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="color" type="QString" value="${extended},25"/>
            <Option name="outline_color" type="QString" value="${extended},255"/>
            <Option name="outline_width" type="QString" value="0.5"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="missing" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="style" type="QString" value="no"/>
            <Option name="outline_color" type="QString" value="${casing},255"/>
            <Option name="outline_width" type="QString" value="0.95"/>
          </Option>
        </layer>
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="color" type="QString" value="${missing},25"/>
            <Option name="outline_color" type="QString" value="${missing},255"/>
            <Option name="outline_width" type="QString" value="0.5"/>
            <Option name="outline_style" type="QString" value="dash"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="confirmed" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="style" type="QString" value="no"/>
            <Option name="outline_color" type="QString" value="${confirmed},255"/>
            <Option name="outline_width" type="QString" value="0.2"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="not_visible" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="style" type="QString" value="no"/>
            <Option name="outline_color" type="QString" value="${not_visible},255"/>
            <Option name="outline_width" type="QString" value="0.2"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="rejected" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="style" type="QString" value="no"/>
            <Option name="outline_color" type="QString" value="${rejected},255"/>
            <Option name="outline_width" type="QString" value="0.35"/>
            <Option name="outline_style" type="QString" value="dot"/>
          </Option>
        </layer>
      </symbol>
    </symbols>
  </renderer-v2>
  <aliases>
    <alias field="finding" name="Finding"/>
    <alias field="area_m2" name="Area (m²)"/>
    <alias field="confidence" name="Confidence"/>
    <alias field="register_id" name="Id in the register"/>
    <alias field="tile_id" name="Tile"/>
    <alias field="review" name="Review"/>
  </aliases>
  <previewExpression>finding</previewExpression>
  <layerGeometryType>2</layerGeometryType>
</qgis>
