-- Keeps the model's output when any program edits a layer of buildings. The plugin and the runtime
-- run these statements, which blank lines separate, for those of model_fields.txt that the layer has.
-- A row whose geom is null marks an inserted feature. Any other row is a feature as the model wrote it.
CREATE TABLE IF NOT EXISTS himec_edits_{layer} ({column_definitions}, PRIMARY KEY (fid))

CREATE TRIGGER IF NOT EXISTS himec_insert_{layer} AFTER INSERT ON {layer}
BEGIN
    INSERT OR IGNORE INTO himec_edits_{layer} (fid) VALUES (NEW.fid);
END

CREATE TRIGGER IF NOT EXISTS himec_update_{layer} AFTER UPDATE ON {layer}
WHEN OLD.geom IS NOT NEW.geom OR OLD.{class_field} IS NOT NEW.{class_field}
BEGIN
    INSERT OR IGNORE INTO himec_edits_{layer} ({columns}) VALUES ({old_values});
END

CREATE TRIGGER IF NOT EXISTS himec_delete_{layer} AFTER DELETE ON {layer}
BEGIN
    INSERT OR IGNORE INTO himec_edits_{layer} ({columns}) VALUES ({old_values});
END
