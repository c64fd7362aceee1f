extends: m0
views: {scales: [3]}
