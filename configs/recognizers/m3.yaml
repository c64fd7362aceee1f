extends: m2
views: {full_frame: true}
