"""From columns to a design: formulas, automatic terms, transforms, levels and curves."""
