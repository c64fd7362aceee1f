"""What training any model needs: presets, the split, the time budget and the loop."""
