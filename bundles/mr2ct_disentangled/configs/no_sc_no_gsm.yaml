# Overlay: the method without slice correspondence and without the geometry similarity module.
slice_correspondence: false
similarity: false
